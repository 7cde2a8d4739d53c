#include "dump/wait_stats.h"

enum wait_cause wait_cause_from_reason(enum wait_reason wait_reason)
{
	static const enum wait_cause causes[] = {
		[WAIT_REASON_SOURCE] = WAIT_SOURCE, [WAIT_REASON_RECEIVERS] = WAIT_JOIN,
		[WAIT_REASON_CREDIT] = WAIT_SINK,   [WAIT_REASON_PATH] = WAIT_NETWORK,
		[WAIT_REASON_RESULT] = WAIT_RESULT,
	};

	return causes[wait_reason];
}

const char *wait_cause_get_name(enum wait_cause cause)
{
	static const char *const names[] = {
		[WAIT_SOURCE] = "source",   [WAIT_JOIN] = "roll-call", [WAIT_SINK] = "sink",
		[WAIT_NETWORK] = "network", [WAIT_PEER] = "peer",      [WAIT_RESUME] = "resume",
		[WAIT_REPAIR] = "repair",   [WAIT_RESULT] = "verdict", [WAIT_NONE] = nullptr,
	};

	return names[cause];
}

enum wait_cause wait_stats_find_longest(const struct wait_stats *wait_stats,
					const struct wait_stats *baseline)
{
	enum wait_cause longest = WAIT_NONE;
	uint64_t max_ns = 0;

	for (enum wait_cause cause = 0; cause < WAIT_NONE; cause++) {
		uint64_t duration_ns = wait_stats->duration_ns[cause] -
				       (baseline ? baseline->duration_ns[cause] : 0);

		if (duration_ns > max_ns) {
			max_ns = duration_ns;
			longest = cause;
		}
	}
	return longest;
}
