library_sources += files('data.cpp')
