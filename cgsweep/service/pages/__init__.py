"""The pages for browsers. Their forms call the functions of the REST routes."""
