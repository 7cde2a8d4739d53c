/* Includes cmocka after its prerequisites, and adds tests that run once for each seed. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/random.h"

/* Starts the definition of a plain test, for cmocka_unit_test(). */
#define TEST(name) static void name(void **)

/* Fails, and prints the start of `text`, unless it contains `substring`. `text` may be nullptr. */
void assert_string_contains(const char *text, const char *substring);

struct seeded_test {
	void (*trial)(struct random *random);
	uint64_t seed_count;
};

/*
 * An entry in a table of tests. It calls `trial` with each seed from 1 to `seed_count`, and prints
 * the seed that fails. In the environment, VPIPE_SEED selects one seed, VPIPE_SEEDS sets the count,
 * VPIPE_SEED_FACTOR multiplies it, and VPIPE_FIRST_SEED sets the first seed.
 */
#define SEEDED_TEST(trial, seed_count)                                                             \
	{                                                                                          \
		.name = #trial,                                                                    \
		.test_func = seeded_test_run_trials,                                               \
		.teardown_func = seeded_test_teardown,                                             \
		.initial_state = &(struct seeded_test){ trial, seed_count },                       \
	}

void seeded_test_run_trials(void **state);
int seeded_test_teardown(void **state);
