def names():
    return ["b"]
