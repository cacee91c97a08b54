"""The routes of files: uploads, folders, data sets, and what is read from tasks."""
