/* The sink back end for the write half of a connection. Each sink serves one pipe. */
#pragma once

#include "endpoint/sink_context.h"
#include "net/address.h"
#include "net/duplex_socket.h"

/*
 * The sink connects to `address`, which must outlive it. Data from the server goes to the reverse
 * half of a duplex pipe, and is discarded for any other pipe.
 */
struct sink *sink_socket_create_client(struct sink_context *context, const struct address *address);

/* Takes ownership of `fd`. Stores the socket that the read half must attach to in `*duplex`. */
struct sink *sink_socket_create_accepted(struct sink_context *context, int fd,
					 struct duplex_socket **duplex);
