package millrace.bench.app;

import org.apache.kafka.common.header.Headers;

/** A record for an egress topic. {@code headers} may be null. */
public record Output(String topic, long timestamp, byte[] key, byte[] value, Headers headers) {}
