library_sources += files('evaluate.cpp', 'fit.cpp', 'saved_run.cpp', 'scorer.cpp')
