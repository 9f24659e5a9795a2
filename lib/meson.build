subdir('core')
subdir('dispatch')
subdir('ops')
subdir('registry')
