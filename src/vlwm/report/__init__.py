"""Statistics, tables, figures and the report page, all derived from the files of run folders."""
