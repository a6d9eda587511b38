resources: [../base]
