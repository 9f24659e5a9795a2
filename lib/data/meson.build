library_sources += files('data.cpp', 'table_encoder.cpp', 'table_view.cpp')
