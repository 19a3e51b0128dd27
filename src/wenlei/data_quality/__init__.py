"""Data auditing, cleaning, splitting, domain matching and pilot annotation."""
