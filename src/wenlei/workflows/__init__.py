"""One file for each verb, and the steps that they share."""
