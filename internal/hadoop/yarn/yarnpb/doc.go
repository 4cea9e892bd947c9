// Package yarnpb holds the messages of Hadoop's RPC and of YARN's protocols, generated from internal/model/proto/hadoop.
//
// They have only the fields that jobtracker uses, under Hadoop's numbers. An absent message is null in Java.
package yarnpb
