# Builds build/example.jar against the jars of Debian's packages.
LIBRARIES := grpc-api grpc-context grpc-core grpc-netty grpc-protobuf grpc-protobuf-lite \
	grpc-stub protobuf guava perfmark-api geronimo-annotation-1.3-spec netty-buffer netty-codec \
	netty-codec-http netty-codec-http2 netty-common netty-handler netty-resolver netty-transport \
	netty-transport-native-unix-common netty-tcnative
JARS := $(LIBRARIES:%=/usr/share/java/%.jar)
# Debian's Netty needs this for TLS, and looks for it in the jar under another name.
TCNATIVE := $(wildcard /usr/lib/*/jni/libnetty-tcnative.so)

build/example.jar: Makefile $(wildcard src/main/java/example/*.java ../../protos/shardq/v1/*.proto)
	buf generate
	javac -d build/classes -cp $$(echo $(JARS) | tr ' ' :) $$(find gen src -name '*.java')
	$(if $(TCNATIVE),install -D $(TCNATIVE) build/classes/META-INF/native/libnetty_tcnative.so)
	(echo 'Class-Path: '; printf '  %s\n' $(JARS)) > build/manifest
	jar --create --file $@ --manifest build/manifest -C build/classes .
