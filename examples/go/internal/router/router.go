// Package router connects to a shardq router.
package router

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
)

// Dial opens a connection as the SHARDQ_ variables say.
func Dial() (*grpc.ClientConn, error) {
	target := os.Getenv("SHARDQ_TARGET")
	if target == "" {
		target = "127.0.0.1:7470"
	}
	security, err := transportSecurity()
	if err != nil {
		return nil, err
	}
	// By default gRPC waits up to two minutes to reconnect, which outlasts a lease.
	reconnect := grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: 5 * time.Second}
	reconnect.Backoff.MaxDelay = time.Second
	// Pings end a stream whose router has gone silent.
	pings := keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}
	options := []grpc.DialOption{security, grpc.WithConnectParams(reconnect), grpc.WithKeepaliveParams(pings)}
	if token := os.Getenv("SHARDQ_TOKEN"); token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	return grpc.Dial(target, options...)
}

func transportSecurity() (grpc.DialOption, error) {
	ca, certificate := os.Getenv("SHARDQ_TLS_CA"), os.Getenv("SHARDQ_TLS_CERT")
	if ca == "" && certificate == "" && os.Getenv("SHARDQ_TLS") != "1" {
		return grpc.WithInsecure(), nil
	}
	config := &tls.Config{}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate", ca)
		}
	}
	if certificate != "" {
		identity, err := tls.LoadX509KeyPair(certificate, os.Getenv("SHARDQ_TLS_KEY"))
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return grpc.WithTransportCredentials(credentials.NewTLS(config)), nil
}

type bearer string

func (token bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(token)}, nil
}

// A proxy or a mesh may do the encrypting.
func (bearer) RequireTransportSecurity() bool { return false }
