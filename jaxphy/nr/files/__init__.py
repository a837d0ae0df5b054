"""Reading grids and settings from the files that users bring, and writing estimates."""
