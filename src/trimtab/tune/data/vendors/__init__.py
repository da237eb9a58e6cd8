"""Counter and configuration files in the formats of 3GPP and of vendors."""
