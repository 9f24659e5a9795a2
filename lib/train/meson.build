library_sources += files('fit.cpp', 'scorer.cpp')
