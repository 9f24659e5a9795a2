// The whole public API, except the headers that need another library: format.hpp and xtensor.hpp.
#pragma once

#include "tapeflow/error.hpp"
#include "tapeflow/runtime.hpp"
