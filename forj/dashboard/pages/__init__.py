"""One module for each page, with the actions of its forms. They ask `forj.ops`, and render."""
