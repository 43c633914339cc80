package example;

import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.File;
import java.io.IOException;
import java.util.concurrent.TimeUnit;

final class Router {
  private Router() {}

  /** Connects as the SHARDQ_ variables say. */
  static ManagedChannel connect() throws IOException {
    var headers = new Metadata();
    String token = setting("SHARDQ_TOKEN", null);
    if (token != null) {
      var name = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
      headers.put(name, "Bearer " + token);
    }
    return Grpc.newChannelBuilder(setting("SHARDQ_TARGET", "127.0.0.1:7470"), security())
        .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
        // Pings end a stream whose router has gone silent.
        .keepAliveTime(10, TimeUnit.SECONDS)
        .keepAliveTimeout(5, TimeUnit.SECONDS)
        .build();
  }

  private static ChannelCredentials security() throws IOException {
    String ca = setting("SHARDQ_TLS_CA", null);
    String certificate = setting("SHARDQ_TLS_CERT", null);
    if (ca == null && certificate == null && !setting("SHARDQ_TLS", "").equals("1")) {
      return InsecureChannelCredentials.create();
    }
    var tls = TlsChannelCredentials.newBuilder();
    if (ca != null) {
      tls.trustManager(new File(ca));
    }
    if (certificate != null) {
      tls.keyManager(new File(certificate), new File(setting("SHARDQ_TLS_KEY", "")));
    }
    return tls.build();
  }

  static String setting(String name, String fallback) {
    String value = System.getenv(name);
    return value == null || value.isEmpty() ? fallback : value;
  }
}
