"""Study files, planning and executors."""
