/* A simulated UDP network with multicast: delay, queuing, loss, reordering and duplication. */
#pragma once

#include "group/group.h"
#include "support/random.h"
#include "support/sim_process.h"

/* The impairments of the path to one socket. All zeroes is a perfect path. */
struct sim_udp_path {
	double loss_probability;
	double burst_loss_probability; /* that a run of up to 44 lost datagrams starts */
	double duplicate_probability;
	double reorder_probability; /* that a datagram is delayed by up to 20 times the latency */
	uint64_t jitter_ns;         /* the maximum random delay of every datagram */
	uint64_t rate;              /* bytes per second, or 0 for no limit */
	uint64_t max_queue_bytes;   /* of the queue in front of `rate` */
	size_t max_datagram_size;   /* longer datagrams are dropped; 0 for no limit */
};

struct sim_udp_socket {
	struct network network; /* for group_create() */
	const struct sim_udp_path *path;
	uint64_t delay_ns; /* added to the latency of each datagram that it sends or receives */
	unsigned segment;  /* datagrams pass only within one segment and one partition */
	const unsigned *partition; /* nullptr is partition 0 */
	bool is_unicast_only;      /* it has not joined the multicast group */
	bool is_disconnected;      /* it neither sends nor receives */
	bool is_send_blocked;      /* it only receives */

	uint64_t sent_datagram_count;
	uint64_t overflow_count;     /* datagrams that the queue of `path` dropped */
	uint64_t busy_until_ns;      /* when that queue will be empty */
	const struct budget *memory; /* if not nullptr, sampled after each received datagram */
	uint64_t peak_memory_bytes;

	/* Private. */
	struct sim_udp *udp;
	struct sim_process *process;
	struct task task;
	union udp_address address;
	TAILQ_HEAD(sim_datagram_queue, sim_datagram) receive_queue; /* by arrival time */
	size_t queued_bytes;
	unsigned remaining_burst_count;
};

/* Start with all zeroes but `scheduler` and `random`. */
struct sim_udp {
	struct scheduler *scheduler;
	struct random *random;
	double shared_loss_probability; /* that a multicast datagram is lost for all receivers */
	/* If not nullptr, called with every datagram that is sent. */
	void (*tap)(struct sim_udp *udp, const uint8_t *data, size_t size);

	/* Private. */
	struct sim_udp_socket **sockets;
	size_t socket_count;
};

/* Frees the sockets. Call it before their processes are freed. */
void sim_udp_clear(struct sim_udp *udp);

/*
 * Returns a new socket, which `udp` owns. Its IPv4 address is its index. `path` is borrowed, and
 * may change at any time. While `process`, which may be nullptr, is not running, datagrams wait in
 * a buffer of `network.receive_buffer_bytes`.
 */
struct sim_udp_socket *sim_udp_create_socket(struct sim_udp *udp, const struct sim_udp_path *path,
					     struct sim_process *process);

/* Adds a packet of `size` bytes to the queue of the path. Returns false if the queue is full. */
[[nodiscard]] bool sim_udp_enqueue_packet(struct sim_udp_socket *socket, size_t size);
