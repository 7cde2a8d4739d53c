/* Incoming connections in their handshake, until HELLO shows which link they start or resume. */
#pragma once

#include "session/link_session.h"

constexpr size_t MAX_LINKS = 4096;
constexpr size_t MAX_PENDING_CONNECTIONS = 256; /* beyond this, the oldest is dropped */

/* The owner sets the first two fields, and calls TAILQ_INIT(). */
struct pending_queue {
	struct link_table *table; /* its owner is woken when a connection leaves the queue */
	struct transport *transport;
	TAILQ_HEAD(, pending_connection) connections;
	size_t count;
};

/*
 * Takes over the connection and the access error of `incoming`, and copies its label. A peer with
 * an access error is refused only after its HELLO, so that it can read the reason, and so that a
 * port scan is not logged as an error.
 */
void pending_queue_add_connection(struct pending_queue *queue,
				  const struct incoming_connection *incoming);

/* Drops every connection. */
void pending_queue_clear(struct pending_queue *queue);
