/* The subscriptions that the receivers in a group report in reply to the CENSUS of a relay. */
#pragma once

#include "base/reader.h"
#include "base/units.h"

constexpr uint64_t SUBSCRIPTION_QUERY_INTERVAL_NS = SECOND;
/* The maximum random delay of a report, which avoids feedback implosion in a large group. */
constexpr uint64_t SUBSCRIPTION_REPORT_JITTER_NS = SUBSCRIPTION_QUERY_INTERVAL_NS / 4;

struct holding_record {
	struct id subscriber;
	struct reader announcement; /* as in vpipe-relay(5); opaque to the group */
};

struct subscription_observer {
	/* `report` is valid only during the call, which must not call back into the group. */
	void (*on_report)(struct subscription_observer *observer,
			  const struct holding_record *report);
};
