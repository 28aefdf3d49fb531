"""Each cause has a function here that writes its headline, its evidence and its fixes. None decides anything."""
