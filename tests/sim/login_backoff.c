/* The delay between the attempts of a --via command whose login is refused. */
#include "base/units.h"
#include "support/link_pair.h"
#include "support/test.h"

/* The defaults of fail2ban. */
constexpr size_t BAN_FAILURE_COUNT = 5;
constexpr uint64_t BAN_WINDOW_NS = 10 * MINUTE;

constexpr uint64_t MAX_NETWORK_BACKOFF_NS = 5 * SECOND;
constexpr size_t REFUSAL_COUNT = 12;

/* The callbacks have no parameter that leads to the state of a test. */
static struct {
	uint64_t attempt_ns[MAX_PAIR_CONNECTIONS];
	size_t diagnosis_count;
} history;

/* As for a real command, the output of the first failure is not captured. */
static bool report_refusal(struct dialer *)
{
	return history.diagnosis_count++ > 0;
}

static bool report_network_failure(struct dialer *)
{
	return false;
}

/* Connection number REFUSAL_COUNT carries data and breaks, the next fails, and the last works. */
static void configure_attempt(struct link_pair *pair, struct sim_connection_config *config)
{
	size_t index = pair->connection_count;

	history.attempt_ns[index] = pair->scheduler.now_ns;
	config->disconnect_mode = DISCONNECT_RESET;
	if (index <= REFUSAL_COUNT + 1)
		config->disconnect_after_bytes = index == REFUSAL_COUNT ? 100 * KIB : 0;
}

static void run_transfer(struct random *random, bool (*diagnose_login_failure)(struct dialer *))
{
	struct link_pair *pair = link_pair_create(random);

	history.diagnosis_count = 0;
	pair->resume_timeout_ns = NEVER;
	pair->configure_connection = configure_attempt;
	pair->sender.connector.diagnose_login_failure = diagnose_login_failure;
	link_pair_add_transfer(pair, &(struct link_transfer){ .source.read_size = 16 * KIB }, MIB);
	assert_true(link_pair_run_until_idle(pair, 120 * MINUTE));
	assert_true(sim_source_has_succeeded(&pair->transfers[0].source));
	assert_int_equal(pair->connection_count, REFUSAL_COUNT + 3);
	link_pair_destroy(pair);
}

/* Returns the time from attempt number `index` to the next. */
static uint64_t get_delay_ns(size_t index)
{
	return history.attempt_ns[index + 1] - history.attempt_ns[index];
}

static void assert_delay(size_t index, uint64_t expected_ns)
{
	assert_in_range(get_delay_ns(index), expected_ns,
			expected_ns + MAX_NETWORK_BACKOFF_NS + SECOND);
}

static void refused_logins_stay_below_ban_limit(struct random *random)
{
	run_transfer(random, report_refusal);
	assert_delay(1, 15 * SECOND);
	for (size_t i = 2; i < REFUSAL_COUNT; i++)
		assert_delay(i, 5 * MINUTE);
	for (size_t i = 0; i + BAN_FAILURE_COUNT <= REFUSAL_COUNT; i++)
		assert_true(history.attempt_ns[i + BAN_FAILURE_COUNT - 1] - history.attempt_ns[i] >
			    BAN_WINDOW_NS);
}

static void successful_login_resets_backoff(struct random *random)
{
	run_transfer(random, report_refusal);
	assert_delay(REFUSAL_COUNT, 0);
	assert_delay(REFUSAL_COUNT + 1, 15 * SECOND);
}

static void network_failures_are_retried_within_seconds(struct random *random)
{
	run_transfer(random, report_network_failure);
	for (size_t i = 0; i <= REFUSAL_COUNT + 1; i++)
		assert_delay(i, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SEEDED_TEST(refused_logins_stay_below_ban_limit, 10),
		SEEDED_TEST(successful_login_resets_backoff, 10),
		SEEDED_TEST(network_failures_are_retried_within_seconds, 10),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
