/* What each fuzz target defines. A target checks its invariants with assert(), and returns 0. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
