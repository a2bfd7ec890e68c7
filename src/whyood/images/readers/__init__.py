"""One reader for each kind of source. `dispatch` chooses among them."""
