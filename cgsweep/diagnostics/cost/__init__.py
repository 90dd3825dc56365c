"""What a sweep will cost: the work of a row, the pace of a device, and their sum over a sweep."""
