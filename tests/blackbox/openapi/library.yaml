openapi: 3.0.3
info: {title: Library, version: "1"}
paths:
  /loans:
    get:
      parameters:
        - {name: where, in: query, style: deepObject, schema: {type: object, properties: {days: {type: integer}}}}
        - {name: shelves, in: query, style: pipeDelimited, schema: &texts {type: array, items: {type: string}}}
        - {name: show, in: query, explode: false, schema: *texts}
        - {name: genre, in: query, schema: *texts}
        - {name: start-after, in: query, schema: {type: string}}
      responses: &done {"200": {description: Done, content: {application/json: {schema: {type: object}}}}}
    post:
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Loan"}}}}
      responses:
        "201": {description: Lent, content: {application/json: {schema: {$ref: "#/components/schemas/Loan"}}}}
  /loans/{ids}:
    parameters: [{name: ids, in: path, required: true, schema: {type: array, items: {type: integer}}}]
    patch:
      requestBody: {required: true, content: {application/merge-patch+json: {schema: {$ref: "#/components/schemas/Loan"}}}}
      responses: *done
    put:
      requestBody: {required: true, content: {application/json-patch+json: {schema: {type: array}}}}
      responses: *done
  /fines:
    post:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {type: object, properties: {items: {type: array, items: {type: object}}}}
            encoding: {items: {style: deepObject, explode: true}}
      responses: *done
  /scans:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {type: object, properties: {page: {type: string, format: binary}, about: {type: object}}}
      responses: *done
    put:
      requestBody: {required: true, content: {image/png: {}}}
      responses: *done
  /answers/{kind}:
    get:
      responses: *done
  /labels/{kind}:
    get:
      responses: {"200": {description: A label, content: {text/plain: {}, image/png: {}}}}
  /members:
    get:
      security: [{machine: [read]}]
      responses: *done
  /staff:
    get:
      security: [{login: [], key: []}]
      responses: *done
  /donors:
    get:
      security: [{bearer: []}]
      responses: *done
components:
  securitySchemes:
    machine: {type: oauth2, flows: {clientCredentials: {tokenUrl: /token, scopes: {read: Reads}}}}
    login: {type: http, scheme: basic}
    key: {type: apiKey, in: query, name: key}
    bearer: {type: http, scheme: bearer}
  schemas:
    Loan:
      type: object
      required: [book]
      properties:
        book: {type: string}
        due: {type: string, format: date}
        reader: {$ref: "#/components/schemas/Reader"}
    Reader: {type: object, required: [name], properties: {name: {type: string}, phone: {type: string}}}
