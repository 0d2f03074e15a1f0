"""What people see of a result, made from its folder alone: pages, styles and a STAC catalogue."""
