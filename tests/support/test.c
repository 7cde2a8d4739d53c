#include "support/test.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"

/* Formatted in advance, since a signal handler may write it. Empty between trials. */
static char replay_hint[64];

static void print_failing_seed(void)
{
	if (write(STDERR_FILENO, replay_hint, strlen(replay_hint)) >= 0)
		replay_hint[0] = '\0';
}

static void handle_fatal_signal(int signal_number)
{
	print_failing_seed();
	signal(signal_number, SIG_DFL);
	raise(signal_number);
}

/* AddressSanitizer calls this before it reports. */
void __asan_on_error(void);
void __asan_on_error(void)
{
	print_failing_seed();
}

static uint64_t get_env_count(const char *name, uint64_t default_value)
{
	const char *text = getenv(name);
	uint64_t value = default_value;

	if (text && !units_parse_count(text, &value))
		fail_msg("%s=%s is not a number", name, text);
	return value;
}

void assert_string_contains(const char *text, const char *substring)
{
	if (!text || !strstr(text, substring))
		fail_msg("expected \"%s\" in \"%.3000s\"", substring, text ? text : "");
}

void seeded_test_run_trials(void **state)
{
	const struct seeded_test *test = *state;
	uint64_t count = get_env_count("VPIPE_SEEDS",
				       test->seed_count * get_env_count("VPIPE_SEED_FACTOR", 1));
	uint64_t first_seed = get_env_count("VPIPE_SEED", get_env_count("VPIPE_FIRST_SEED", 1));
	uint64_t last_seed = get_env_count("VPIPE_SEED", first_seed + count - 1);
	struct sigaction action = { .sa_handler = handle_fatal_signal };

	sigaction(SIGABRT, &action, nullptr);
	sigaction(SIGTERM, &action, nullptr);
	for (uint64_t seed = first_seed; seed <= last_seed; seed++) {
		snprintf(replay_hint, sizeof(replay_hint),
			 "# VPIPE_SEED=%" PRIu64 " replays the failure\n", seed);
		test->trial(&(struct random){ seed });
	}
	replay_hint[0] = '\0';
}

int seeded_test_teardown(void **)
{
	print_failing_seed();
	return 0;
}
