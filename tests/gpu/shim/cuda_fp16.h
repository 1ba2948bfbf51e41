// The host stand-in for CUDA's half type.
#pragma once

using __half = _Float16;
