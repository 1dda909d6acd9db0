"""Files and cells become typed rows, by one parser at fit and at predict."""
