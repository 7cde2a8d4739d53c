/* Group engines on one simulated LAN, each with its own switch, and a competing TCP flow. */
#pragma once

#include "base/units.h"
#include "endpoint/delivery.h"
#include "support/sim_udp.h"

struct lan_member {
	struct lan *lan;
	struct engine_context engine;
	struct port source_port;
	struct delivery_set deliveries;
	struct dedup_cache dedup_cache; /* for switch_enable_dedup(), if a test needs that */
	struct group *group;            /* nullptr after lan_stop_member() */
	struct sim_udp_socket *socket;
	struct sim_udp_path path; /* to `socket` */
};

/* A bulk transfer with TCP Reno congestion control, which shares the queue of one member. */
struct lan_tcp_flow {
	struct lan_member *receiver; /* nullptr stops the flow */
	uint64_t delivered_bytes;

	/* Private. */
	struct task task;
	STAILQ_HEAD(, lan_tcp_ack) acks; /* one for each segment in flight */
	double congestion_window;
	uint64_t sent_count, acknowledged_count, recovery_sequence;
};

struct lan {
	struct scheduler scheduler;
	struct random *random;
	struct sim_udp udp;
	struct lan_tcp_flow tcp_flow;
	struct lan_member **members;
	size_t member_count;
	struct log log;

	/* These apply to members that are added later. */
	struct group_config group_config;
	uint64_t max_rate; /* --rate */
	struct sim_udp_path path;
	uint64_t latency_ns;
};

/* Initializes a gigabit LAN without impairments. */
void lan_init(struct lan *lan, struct random *random);
void lan_clear(struct lan *lan);

/* Returns a new member, which `lan` owns. */
struct lan_member *lan_add_member(struct lan *lan);

/* Destroys the group engine of `member`, which sends BYE and LEAVE unless it is disconnected. */
void lan_stop_member(struct lan_member *member);

/* Call it at most once for each LAN. */
void lan_start_tcp_flow(struct lan_member *receiver);

/* Runs for `timeout_ns`, or until `*is_done` if that is not nullptr. Returns the elapsed time. */
uint64_t lan_run_until(struct lan *lan, uint64_t timeout_ns, const bool *is_done);
