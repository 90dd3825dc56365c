"""What `cgsweep data check` reports and draws."""
