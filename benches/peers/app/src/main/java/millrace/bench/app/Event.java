package millrace.bench.app;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.Headers;

/** A record of an ingress topic. */
public record Event(
    String topic, int partition, long offset, long timestamp, byte[] key, byte[] value, Headers headers) {

  public static Event of(ConsumerRecord<byte[], byte[]> record) {
    return new Event(record.topic(), record.partition(), record.offset(), record.timestamp(), record.key(), record.value(), record.headers());
  }
}
