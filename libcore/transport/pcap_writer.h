/*
 * Writes the --trace file: a pcap capture of raw IP. Each connection of a link appears as a TCP
 * connection between two addresses that no host has, with the connection's number as both ports.
 */
#pragma once

#include "base/error.h"
#include "base/log.h"
#include "group/network.h"
#include "link/tap.h"
#include "os/event_loop.h"

constexpr uint32_t TRACE_LOCAL_IP = 1;
constexpr uint32_t TRACE_PEER_IP = 2;

/*
 * Opens or creates `path`. A later write error is logged, and ends only the trace. `key`, which may
 * be nullptr, decrypts datagrams. `path` must outlive the writer.
 */
[[nodiscard]] struct pcap_writer *pcap_writer_open(struct event_loop *loop, const char *path,
						   const struct key *key, struct log *log,
						   struct error **error);

/*
 * Truncates the file and sets its mode to 0600. Nothing is written without this call, nor if
 * another process is writing a trace there. nullptr is ignored.
 */
void pcap_writer_start(struct pcap_writer *pcap);

/* Starts a new capture if the file was renamed or removed. nullptr is ignored. */
void pcap_writer_reopen(struct pcap_writer *pcap);

/* Waits until every record is written. nullptr is ignored. */
void pcap_writer_close(struct pcap_writer *pcap);

/* Returns the tap for struct connection_config, or nullptr if `pcap` is nullptr. */
struct tap *pcap_writer_get_tap(struct pcap_writer *pcap);

/* Records one datagram, given in its wire format. Both addresses are of one family. */
void pcap_writer_write_datagram(struct pcap_writer *pcap, const union udp_address *source,
				const union udp_address *destination, const uint8_t *data,
				size_t size);
