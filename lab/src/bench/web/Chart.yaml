apiVersion: v2
name: web
description: An HTTP service, with the switches that a team's shared chart collects
version: 1.0.0
appVersion: 1.0.0
