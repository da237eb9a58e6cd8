"""Text files and workbooks, in which the table has to be found."""
