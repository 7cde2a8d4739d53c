/* Principals for tests, which have no key file. */
#pragma once

#include "pipe/principal.h"

/* `rights` is as in a line of --authorized-keys, and must be valid. */
[[nodiscard]] struct principal *test_principal_create(const char *name, const char *rights);
