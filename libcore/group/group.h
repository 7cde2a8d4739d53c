/*
 * The group engine: NACK-oriented reliable multicast, as vpipe-datagram(5) specifies, in the terms
 * of RFC 5740. It is a port on a switch, which sends the pipes that are routed to it and receives
 * those that the switch can route. Its I/O goes through a struct network.
 */
#pragma once

#include "base/log.h"
#include "base/rate_limiter.h"
#include "group/group_config.h"
#include "group/network.h"
#include "group/subscription_report.h"
#include "pipe/switch.h"

struct group;

/* The group borrows these for its lifetime. */
struct group_context {
	struct scheduler *scheduler;
	struct network *network;
	struct budget *memory_budget;
	struct rate_limiter *rate_limiter;
	struct log *log;
	struct task *owner; /* woken when the result of a predicate below may have changed */
};

struct group_config group_get_default_config(void);

/* Copies `config`. The caller attaches group_get_port() to a switch before the scheduler runs. */
struct group *group_create(const struct group_config *config, const struct group_context *context);

/* Detaches the port, fails the open pipes, sends BYE and LEAVE, and closes the network. */
void group_destroy(struct group *group);

struct port *group_get_port(struct group *group);

/* Handles one datagram, which may have any content. `data` is not retained. */
void group_receive_datagram(struct group *group, const union udp_address *source_address,
			    const uint8_t *data, size_t size);

/* Call it after clearing `is_full` of the network. */
void group_resume_sending(struct group *group);

/* Starts a periodic CENSUS, and passes the replies to `observer`. Call it at most once. */
void group_start_subscription_query(struct group *group, struct subscription_observer *observer);

/* Stops joining new pipes and replying to CENSUS. Open pipes continue. */
void group_stop_joining(struct group *group);

/* Whether no pipe is being sent or received, and no result awaits its acknowledgement. */
bool group_is_idle(const struct group *group);

/* Whether a sender has admitted this receiver to a pipe that is still open. */
bool group_is_receiving(const struct group *group);

/* Whether any received pipe has started. */
bool group_has_first_sender(const struct group *group);

const struct group_counters *group_get_counters(const struct group *group);
