"""What borrowers do with their tasks."""
