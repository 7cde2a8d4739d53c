/*
 * The ordered send queue of a UDP socket. Most of a sender's CPU time is spent in the kernel's
 * segmentation, so a worker thread sends large batches while the event loop builds the next ones.
 * That thread also waits when the socket buffer is full.
 */
#pragma once

#include "base/log.h"
#include "net/udp_socket.h"
#include "os/event_loop.h"

/* `owner` is woken when the queue is no longer full. A send error is logged, and counts as loss. */
struct udp_send_queue *udp_send_queue_create(int fd, struct task *owner, struct log *log);

/* Sends what is still queued if the socket accepts it without blocking. nullptr is ignored. */
void udp_send_queue_destroy(struct udp_send_queue *queue);

/* As udp_output_send(), but copies what it cannot send now. Far beyond full, it drops instead. */
void udp_send_queue_submit(struct udp_send_queue *queue, const union udp_address *destination,
			   const uint8_t *data, size_t size, size_t stride);

bool udp_send_queue_is_full(const struct udp_send_queue *queue);
