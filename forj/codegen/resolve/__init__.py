"""Works out what names, annotations and constants stand for, from source alone."""
