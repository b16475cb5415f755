def names():
    return ['b']
