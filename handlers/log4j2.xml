<?xml version="1.0" encoding="UTF-8"?>
<!-- Warnings, errors and what the workers print. Nothing is written per request. -->
<Configuration>
  <Appenders>
    <RollingFile name="file" fileName="torchserve.log" filePattern="torchserve.log.%i">
      <PatternLayout pattern="%d{ISO8601} %-5p %t %m%n"/>
      <SizeBasedTriggeringPolicy size="10 MB"/>
      <DefaultRolloverStrategy max="3"/>
    </RollingFile>
  </Appenders>
  <Loggers>
    <Logger name="MODEL_LOG" level="info"/>
    <Root level="warn">
      <AppenderRef ref="file"/>
    </Root>
  </Loggers>
</Configuration>
