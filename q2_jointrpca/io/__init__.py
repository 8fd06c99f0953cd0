"""Read and write table files in the formats that users and their programs save."""
