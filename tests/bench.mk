# make bench [ONLY='TOPIC...'] [CASE=PATTERN] [WHO=PATTERN] [ROUNDS=N] [SCALE=N]: see bench/harness.bash.

ONLY ?= $(sort $(notdir $(wildcard tests/bench/topics/*)))
BENCH_TOOLS = $(patsubst tests/bench/tools/%.c,$(BUILD)/bench/%,$(wildcard tests/bench/tools/*.c))

DEBIAN_BENCH = golang-go golang-github-hashicorp-yamux-dev golang-github-xtaci-smux-dev \
	haproxy mosquitto mosquitto-clients nats-server netcat-openbsd rsync udpcast uftp tshark \
	zstd

.PHONY: bench bench-tools deps-bench

deps-bench: deps
	$(call apt_install,$(DEBIAN_BENCH))

bench-tools: all $(BENCH_TOOLS) $(BUILD)/bench/peer_mux

bench: bench-tools
	@status=0; for topic in $(ONLY); do \
		BUILD='$(BUILD)' tests/bench/topics/$$topic || status=1; \
	done; exit $$status

$(BUILD)/bench/%: $(BUILD)/tests/bench/tools/%.o $(CORE)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBRARIES) $(LDLIBS)

$(BUILD)/bench/peer_mux: tests/bench/tools/peer_mux.go | $(AFTER_DEPS)
	GO111MODULE=off GOPATH=/usr/share/gocode go build -o $@ $<
