def choose(box, value):
    """Picks a value in a `Choice`, as a user would."""
    box.setCurrentIndex(list(box._options).index(value))
    box.activated.emit(box.currentIndex())
