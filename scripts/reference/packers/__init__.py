"""In each module, save(case, folder) has one library write a case's checkpoint."""
