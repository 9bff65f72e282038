"""What a grading run writes: feedback, the class report, CSV files and LMS exports."""
