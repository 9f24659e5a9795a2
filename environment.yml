# micromamba create -f environment.yml && micromamba activate tapeflow && ./tapeflow test
name: tapeflow
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - meson
  - ninja
  - pkg-config
  - openblas
  - xtensor
  - xtensor-blas
  - fmt
  - libhwy
  - libboost-headers
  - elfutils
  - liblzma-devel  # libdw.pc needs it.
  - cli11
  - zlib
  - libzip
  - nlohmann_json
  - catch2
  - benchmark
  - cmake
  - libprotobuf
  - openmpi
